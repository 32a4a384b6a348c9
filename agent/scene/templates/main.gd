# Shows scene.glb: plays its animation, and adds a camera and a sun if it has none.
extends Node3D

# With shadows, the Compatibility renderer shows a sun far brighter than Blender does.
const SUN_SCALE := 0.1


func _ready() -> void:
	for player: AnimationPlayer in all("AnimationPlayer"):
		for title in player.get_animation_list().slice(0, 1):
			player.get_animation(title).loop_mode = Animation.LOOP_LINEAR
			player.play(title)
	if all("Light3D").is_empty():
		var sun := DirectionalLight3D.new()
		sun.rotation_degrees = Vector3(-50, 30, 0)
		sun.light_energy = 4
		add_child(sun)
	for sun: DirectionalLight3D in all("DirectionalLight3D"):
		sun.shadow_enabled = true
		sun.light_energy *= SUN_SCALE
	if all("Camera3D").is_empty():
		add_camera()


func all(kind: String) -> Array[Node]:
	return find_children("*", kind, true, false)


func add_camera() -> void:
	var box := AABB()
	for mesh: MeshInstance3D in all("MeshInstance3D"):
		box = box.merge(mesh.global_transform * mesh.get_aabb())
	var camera := Camera3D.new()
	add_child(camera)
	var away := Vector3(0.6, 0.4, 0.7) * maxf(box.size.length(), 1.0)
	camera.look_at_from_position(box.get_center() + away, box.get_center())
